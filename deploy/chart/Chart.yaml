apiVersion: v2
name: pillion
description: Your app, with the Pillion Kafka consumer sidecar beside it
version: 0.1.0
appVersion: 0.1.0
