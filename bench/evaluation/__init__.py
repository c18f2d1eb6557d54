"""`dcformer eval`: measures accuracy on labelled images."""
