"""OpenAI's Responses API. A request becomes a chat request, and the reply's deltas become output items."""
