"""The error that PostgreSQL raises when a policy applies and row_security is off."""

ERROR_TEXT = "would be affected by row-level security"
REMEDY = (
    ". A policy may hide some of its rows. Use a role that the policy does not apply to, "
    "or train from the visible rows with --row-security (row_security=True)."
)
