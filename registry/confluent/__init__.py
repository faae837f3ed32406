"""The registry as clients of Confluent's Schema Registry see it. A subject is a schema, and its version an ordinal."""
