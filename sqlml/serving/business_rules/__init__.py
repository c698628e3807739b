"""Business rules: an ordered list of conditions and outcomes, served by NAME_decide."""
