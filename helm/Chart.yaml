apiVersion: v2
name: maskwire
description: An edge-cloud schema registry that keeps small on-device models inside a JSON Schema
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.25.0-0"
