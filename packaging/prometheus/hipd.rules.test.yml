# Run with: promtool test rules hipd.rules.test.yml
rule_files:
  - hipd.rules.yml
tests:
  - interval: 1m
    input_series:
      # The board is cut off, the laptop is idle, and the spare has never come.
      - series: 'hipd_peer_offline{job="hipd",instance="hub",peer="board"}'
        values: 0 0 1x20
      - series: 'hipd_peer_offline{job="hipd",instance="hub",peer="laptop"}'
        values: 0x22
      - series: 'hipd_client_registered{job="hipd",instance="hub",peer="board"}'
        values: 1 1 0x20
      - series: 'hipd_client_registered{job="hipd",instance="hub",peer="spare"}'
        values: 0x22
      - series: 'hipd_peer_last_heard_seconds{job="hipd",instance="hub",peer="board"}'
        values: 0+60x22
      - series: 'hipd_peer_up{job="hipd",instance="hub",peer="board"}'
        values: 1 1 0x20
      - series: 'hipd_peer_up{job="hipd",instance="hub",peer="other"}'
        values: 1x22
      - series: 'hipd_registered{job="hipd",instance="hub",peer="other"}'
        values: 0x22
      - series: 'hipd_peer_round_trip_microseconds{job="hipd",instance="hub",peer="other"}'
        values: 2500000x22
      - series: 'hipd_peer_round_trip_microseconds{job="hipd",instance="hub",peer="board"}'
        values: 600000x22
      - series: 'hipd_client_relayed_bytes_total{job="hipd",instance="hub",peer="other"}'
        values: 0+100000000x22
      - series: 'up{job="hipd",instance="hub"}'
        values: 1x22 0x5
    alert_rule_test:
      - alertname: HipPeerOffline
        eval_time: 2m
      - alertname: HipPeerOffline
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: hipd, instance: hub, peer: board}
            exp_annotations:
              summary: board is offline, as seen from hub.
      - alertname: HipClientMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: hipd, instance: hub, peer: spare}
            exp_annotations:
              summary: hub has not heard from spare since its start.
      - alertname: HipRegistrationRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: hipd, instance: hub, peer: other}
            exp_annotations:
              summary: other answers, but does not register hub.
      - alertname: HipPathSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: hipd, instance: hub, peer: other}
            exp_annotations:
              summary: The round trip from hub to other is over 2 s.
      - alertname: HipRelayUseHigh
        eval_time: 5m
      - alertname: HipRelayUseHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: hipd, instance: hub, peer: other}
            exp_annotations:
              summary: hub has relayed over 1 GB for other in an hour.
      - alertname: HipdDown
        eval_time: 20m
      - alertname: HipdDown
        eval_time: 26m
        exp_alerts:
          - exp_labels: {job: hipd, instance: hub}
            exp_annotations:
              summary: hipd on hub does not answer.
