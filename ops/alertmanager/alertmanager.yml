# Each owner in a contract needs a route and a receiver. The files under secrets/ are read when a page is sent.
global:
  pagerduty_url: https://events.pagerduty.com/v2/enqueue

templates: [tickgate.tmpl]

route:
  receiver: platform
  # The pager has grouped its pages already. In a wider group, a new page would wait behind an old one.
  group_by: ['...']
  group_wait: 2s
  group_interval: 5s
  repeat_interval: 4h
  routes:
    - matchers: ['owner="feed-team"']
      receiver: feed-team
    - matchers: ['owner="quant-data"']
      receiver: quant-data

inhibit_rules:
  # The pager tells of a refused contract at once, and with the error.
  - source_matchers: ['rule="contract.load"']
    target_matchers: ['alertname="TickgateContractRefused"']
    equal: [dataset]

receivers:
  # For alerts that have no owner, or one without a route.
  - name: platform
    pagerduty_configs:
      - &pagerduty
        routing_key_file: /etc/alertmanager/secrets/platform.pagerduty
        description: '{{ .CommonAnnotations.summary }}'
        severity: '{{ or .CommonLabels.severity "critical" }}'
        source: '{{ or .CommonLabels.dataset "tickgate" }}'
        class: '{{ .CommonLabels.alertname }}'
        details:
          # These replace Alertmanager's own details, which would repeat the page.
          firing: '{{ template "tickgate.text" . }}'
          resolved: ''
    slack_configs:
      - &slack
        api_url_file: /etc/alertmanager/secrets/platform.slack
        send_resolved: true
        title: '{{ template "tickgate.slack.title" . }}'
        fallback: '{{ template "tickgate.slack.title" . }}'
        text: '{{ template "tickgate.slack.text" . }}'
        # Leaving `text` out of this keeps * _ and ` in a tick from being read as markup.
        mrkdwn_in: [pretext]
        link_names: false

  - name: feed-team
    pagerduty_configs:
      - <<: *pagerduty
        routing_key_file: /etc/alertmanager/secrets/feed-team.pagerduty
    slack_configs:
      - <<: *slack
        api_url_file: /etc/alertmanager/secrets/feed-team.slack

  - name: quant-data
    pagerduty_configs:
      - <<: *pagerduty
        routing_key_file: /etc/alertmanager/secrets/quant-data.pagerduty
    slack_configs:
      - <<: *slack
        api_url_file: /etc/alertmanager/secrets/quant-data.slack
