"""The database of trials and winners.

`store`, `queries` and `merge` use SQLAlchemy. `winners`, which dispatch imports, does not.
"""
