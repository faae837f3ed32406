"""Maskwire's masks in vLLM. `device_agent.engines.vllm_plugin` is the entry point, and takes schemas from a store.

vLLM runs in three kinds of process, which share only a request's sampling parameters:

    API server   `admission` refuses what would break a document, and puts the artifact into the parameters
    workers      `processor` masks the logits, with `rows`
    scheduler    `checks` follows the chosen tokens, and fails the request unless they are a valid document

The artifact travels with the request, so a request keeps its version however long it waits or is preempted, and a
worker on another machine needs no store.
"""
