"""Checks each argument of a drafted call against what the user said. An argument is never bent to fit.

`corrections` first finds what the user asked for where the model wrote something else. Then a value stands if the
user's words state it, or imply it. An invented value is left out if it is optional, and flagged if it is required.
"""

from device_agent.tools.review.reviewed_call import ReviewedCall
from device_agent.tools.review.reviewer import CallReviewer

__all__ = ["CallReviewer", "ReviewedCall"]
