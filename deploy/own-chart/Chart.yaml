apiVersion: v2
name: billing
description: An example of a chart that has its own workload and takes only the sidecar from Pillion's
version: 1.0.0
dependencies:
  - {name: pillion, version: 0.1.0, repository: "file://../chart"}
