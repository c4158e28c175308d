"""The two papers' experiments, repeated on any corpus, and the tests of their claims.

Three modules of this layer have public import paths in `speakerlab.evaluation`: `paper_a`, `crowding` and `comparison`.
"""
