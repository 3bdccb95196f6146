"""What CPU kernel families are built from."""
