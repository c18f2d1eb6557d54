"""`dcformer bench`, which times our models beside RGB ones, and `dcformer eval`, which measures their accuracy.

Of its folders, each imports only those after it here: race, gpu, baselines, evaluation.
"""
