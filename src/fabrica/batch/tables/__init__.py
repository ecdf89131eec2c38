"""Rows in and results out: CSV, JSON, workbooks and Python values."""
