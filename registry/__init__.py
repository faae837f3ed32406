"""The registry: REST API, storage, rollouts and the MQTT gateway. Its interface is HTTP; its modules are private."""
