"""What a request may ask of an answer's content besides its text: its whitespace, and its log probabilities."""
