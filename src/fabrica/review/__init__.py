"""From a change to findings that are checked against its files.

A change that does not fit one request gets 5 lines of context and is cut into parts, which share the calls equally, at
most 8 each. A finding whose quote is at other lines than the model says moves there. It may be in a file that did not
change, such as a caller that breaks.
"""

from fabrica.review.options import ReviewOptions
from fabrica.review.results import Finding, Review, ReviewError, SkippedFile
from fabrica.review.workflow import review, review_sync

__all__ = ["Finding", "Review", "ReviewError", "ReviewOptions", "SkippedFile", "review", "review_sync"]
