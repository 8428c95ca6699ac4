"""What training shows to people.

`history` is the result of a fit. `plots` draws it, as well as ROC curves and confusion matrices. `text`
formats a model's summary and other tables.
"""
