"""What the estimators return, and how it is checked and reported."""
