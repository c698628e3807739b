"""The public API symbols, which the `sqlml` package imports lazily."""

from sqlml.algorithms.association_rules import AssociationRules
from sqlml.algorithms.decision_tree import DecisionTree
from sqlml.algorithms.forecast import Forecast
from sqlml.algorithms.gradient_boosting import GradientBoosting
from sqlml.algorithms.kmeans import KMeans
from sqlml.algorithms.linear_regression import LinearRegression
from sqlml.algorithms.linear_svm import LinearSVM
from sqlml.algorithms.logistic_regression import LogisticRegression
from sqlml.algorithms.naive_bayes import NaiveBayes
from sqlml.algorithms.nearest_neighbors import NearestNeighbors
from sqlml.algorithms.random_forest import RandomForest
from sqlml.algorithms.recommender import Recommender
from sqlml.api.database import Database, connect
from sqlml.api.model import Model
from sqlml.api.tuning import Tuning
from sqlml.core.errors import Error
from sqlml.core.results import Result
from sqlml.model_selection.cross_validation import CrossValidation
from sqlml.monitoring.evaluation import Evaluation

__all__ = [
    "AssociationRules",
    "CrossValidation",
    "Database",
    "DecisionTree",
    "Error",
    "Evaluation",
    "Forecast",
    "GradientBoosting",
    "KMeans",
    "LinearRegression",
    "LinearSVM",
    "LogisticRegression",
    "Model",
    "NaiveBayes",
    "NearestNeighbors",
    "RandomForest",
    "Recommender",
    "Result",
    "Tuning",
    "connect",
]
