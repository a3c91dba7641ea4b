pillion:
  # Pillion's chart still makes the role and the disruption budget. They find the workload by
  # `name` and `selectorLabels`.
  createWorkload: false
  name: billing
  selectorLabels: {app: billing}
  image: registry.example.com/pillion:0.1.0
  secrets: [kafka-user]
  config:
    kafka:
      brokers: [kafka:9093]
      group: billing
      topics: [orders]
      tls: {enabled: true}
      sasl: {mechanism: SCRAM-SHA-512, username: billing, password_file: /etc/pillion/kafka-user/password}
