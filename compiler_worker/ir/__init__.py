"""The intermediate representation: sets of JSON values, and the algebra on them."""
