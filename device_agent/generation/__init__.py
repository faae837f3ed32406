"""Generation with llama.cpp, from a prompt to a finished document and its counts."""
