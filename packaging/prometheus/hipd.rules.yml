# Example alerts for hipd. Name this file under rule_files in prometheus.yml.
# The job that scrapes hipd must be called hipd.
groups:
  - name: hipd
    rules:
      - alert: HipdDown
        expr: up{job="hipd"} == 0
        for: 2m
        annotations:
          summary: "hipd on {{ $labels.instance }} does not answer."

      # An idle peer is not offline. To leave out hosts that sleep, add {peer!~"laptop.*"}.
      - alert: HipPeerOffline
        expr: hipd_peer_offline == 1
        for: 1m
        annotations:
          summary: "{{ $labels.peer }} is offline, as seen from {{ $labels.instance }}."

      # A server that has restarted does not know which of its peers were clients.
      # This takes each for one, so leave out any that never register.
      - alert: HipClientMissing
        expr: hipd_client_registered == 0 unless hipd_peer_last_heard_seconds
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} has not heard from {{ $labels.peer }} since its start."

      - alert: HipRegistrationRefused
        expr: hipd_registered == 0 and hipd_peer_up == 1
        for: 5m
        annotations:
          summary: "{{ $labels.peer }} answers, but does not register {{ $labels.instance }}."

      - alert: HipPathSlow
        expr: hipd_peer_round_trip_microseconds / 1e6 > 2
        for: 15m
        annotations:
          summary: "The round trip from {{ $labels.instance }} to {{ $labels.peer }} is over 2 s."

      - alert: HipRelayUseHigh
        expr: increase(hipd_client_relayed_bytes_total[1h]) > 1e9
        annotations:
          summary: "{{ $labels.instance }} has relayed over 1 GB for {{ $labels.peer }} in an hour."
