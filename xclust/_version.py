"""The one place that states the version. The build reads it too."""

__version__ = "0.2.0"
