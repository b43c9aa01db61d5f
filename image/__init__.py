"""Builds the image whose only service is Surety's runtime."""
