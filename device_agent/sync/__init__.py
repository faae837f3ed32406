"""The agent: enrolment, trust, and bringing a store to its desired state. It needs no model."""
