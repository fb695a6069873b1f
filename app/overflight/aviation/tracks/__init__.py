"""Aircraft tracks and route segments: fields, file formats, cleaning and simulation."""
