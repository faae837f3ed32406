"""All the code that decides whether a user's content leaves the device, and that sends it. By default none leaves.

Content leaves in six ways. Each needs the schema's setting, the application's consent for that one call,
and the device's own switch (`local_only.py`) to be off. Private fields are removed first (`redaction.py`).

    Setting           Consent       What leaves                                Decided in       Sent by
    cloud_completion  cloud_text=   that text, and the outline of one field    gate.py          client.py
    webhook           share=True    a finished document, to be checked         gate.py          client.py
    upload            share=True    a valid document                           gate.py          outbox.py
    report_values     share=True    short values of the listed fields          field_values.py  the device's report
    upload_cases      share_text=   the text and document of a flagged,        gate.py          outbox.py
                                    corrected or stopped case (`cases.py`)
    send_audio        share_audio=  a recording, for its word times            gate.py          client.py

Nothing can be removed from a recording, so none leaves for a schema that has a private field.

A case has stand-ins for its private values, and stays if they cannot be found (`case_redaction.py`). Otherwise the
prompt never leaves, and nor do system messages, tools' results or the model's reasoning. `client.py` and `outbox.py`
connect only to the registry.

`device_agent.remote` is apart from these. It sends whole texts to a vLLM server that the caller names. Off this
machine, that needs TLS, `cloud_completion`, a schema with no private field, and the device's switch to be off.

The only other messages are those of `device_agent.sync`, which imports neither generation nor the server:

    Enrolment (HTTP, sync/enrolment.py): the public key, the device's name (by default its host name), the vocabulary's
        fingerprint, the formats and versions that it accepts, and after a re-enrolment its earlier id.
    Renewal (HTTP, sync/renewal.py): a signed request for credentials, or the admission that the registry issued.
    Fetch (MQTT, sync/transfer.py): the hash and byte range of a file that the device needs.
    Download (HTTP, sync/models/sources.py): the hash and byte range of a model that the desired state names.
    Report (MQTT or a file, sync/device.py): versions, hashes of artifacts and of the model, problems (which may name
        local paths), and the counters of `device_agent.telemetry`. `field_values.py` decides how those name a field.

The local server and the metrics port only answer their own clients. The C API in `native/` opens no connection.
"""
