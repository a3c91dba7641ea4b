apiVersion: v2
name: pillion-monitoring
description: Alert rules and a Grafana dashboard for every Pillion sidecar in a cluster
version: 0.1.0
