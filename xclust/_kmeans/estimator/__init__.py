"""`KMeans`, scikit-learn's conventions, and `partial_fit`."""
