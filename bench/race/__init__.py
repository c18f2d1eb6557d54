"""`dcformer bench`: times our models and RGB ones on the same images, and reports on them.

A race is one set of images. A contender is one model or service in it, and a row is its line in the report.
"""
