"""Everything that is drawn: charts, boxes and masks, and attention maps."""
