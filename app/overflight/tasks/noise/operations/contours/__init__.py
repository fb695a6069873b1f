"""Noise contours of real tracks.

`operation` splits tracks into `legs`, applies their `weighting`, samples the `noise_field` with a
`quadtree`, traces its `bands`, and draws them with `svg_map`.
"""
