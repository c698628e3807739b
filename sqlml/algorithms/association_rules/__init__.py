"""Association rules. The mathematics and the steps are in sql/association_rules/train.sql."""

from sqlml.algorithms.association_rules.model import AssociationRules

__all__ = ["AssociationRules"]
