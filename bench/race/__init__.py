"""Times services side by side, and reports on them."""
