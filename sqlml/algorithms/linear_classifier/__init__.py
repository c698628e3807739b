"""The objectives, solvers and estimators of logistic regression and the linear SVM."""
