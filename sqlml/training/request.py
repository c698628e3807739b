"""The parameters of one run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunRequest:
    """The parameters of a run. Each str field is a SQL literal or a procedure parameter name."""

    run_id: str
    promote: str = "true"
    incremental: str = "false"
    min_score: str = "NULL"
    is_retraining: bool = True  # the gate applies only to a retraining

    @property
    def may_be_incremental(self) -> bool:
        return self.incremental.lower() != "false"
