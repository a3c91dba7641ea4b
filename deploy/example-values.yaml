# The least that the chart needs. The plain manifests beside this file are rendered from it.
image: registry.example.com/pillion:0.1.0
app:
  image: registry.example.com/billing:1.0.0
config:
  kafka:
    brokers: [kafka:9092]
    group: billing
    topics: [orders]
