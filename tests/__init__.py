import pytest

pytest.register_assert_rewrite("tests.equal_models")
