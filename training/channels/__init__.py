"""`dcformer select`: finds the frequency channels that matter most, as DenseDCT does."""
