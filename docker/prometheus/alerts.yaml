groups:
  - name: unbunch-service
    rules:
      - alert: SustainedBunching
        expr: >-
          max by (operator, route, direction)
          (unbunch_headway_bunched_ratio > 0.2 and unbunch_recent_headways >= 20)
        for: 30m
        labels: { team: control-room, severity: warning }
        annotations:
          summary: "Route {{ $labels.route }}, direction {{ $labels.direction }}: {{ $value | humanizePercentage }} of headways are bunched."

      - alert: ServiceGap
        expr: >-
          max by (operator, route, direction)
          (unbunch_longest_gap_seconds > 900 > 2.5 * unbunch_headway_nominal_seconds)
        for: 5m
        labels: { team: control-room, severity: warning }
        annotations:
          summary: "Route {{ $labels.route }}, direction {{ $labels.direction }}: a gap of {{ $value | humanizeDuration }} between buses."

      # Service ends bus by bus, and at the same time each week. So a silence is a fault if the route was busy
      # just before it, or ran a week ago. The alert then holds itself up until a bus is seen.
      - alert: RouteVanished
        expr: >-
          scalar(max(unbunch_clock_timestamp_seconds))
            - max by (operator, route) (unbunch_last_bus_timestamp_seconds) > 600
          and on (operator, route) (
            sum by (operator, route) (unbunch_buses offset 15m) >= 3
            or sum by (operator, route) (unbunch_buses offset 1w) >= 2
            or ALERTS{alertname="RouteVanished"}
          )
          and on () min(unbunch_feed_age_seconds) < 300
        labels: { team: control-room, severity: critical }
        annotations:
          summary: "Route {{ $labels.route }} has had no bus for {{ $value | humanizeDuration }}, though others report."

  - name: unbunch-pipeline
    rules:
      # The same reasoning tells a dead feed from the night.
      - alert: FeedStale
        expr: >-
          min(unbunch_feed_age_seconds) > 300
          and on () (
            sum(unbunch_buses offset 10m) >= 3
            or sum(unbunch_buses offset 1w) >= 2
            or ALERTS{alertname="FeedStale"}
          )
        labels: { team: data, severity: critical }
        annotations:
          summary: "No bus has reported for {{ $value | humanizeDuration }}. Advice is withdrawn."

      - alert: FeedFailing
        expr: >-
          sum(rate(unbunch_feed_polls_total{outcome="failed"}[10m]))
          / sum(rate(unbunch_feed_polls_total[10m])) > 0.5
        for: 5m
        labels: { team: data, severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the polls of the live feed fail."

      # The gauge exists only while most pings are rejected. Some feeds list nothing but parked buses all night,
      # so stale pings count only if FeedStale sees more than the end of service, or none was ever accepted.
      - alert: PingsRejected
        expr: >-
          max by (reason) (
            unbunch_mass_rejection_ratio{reason!="stale"}
            or (
              unbunch_mass_rejection_ratio{reason="stale"}
              and on () (ALERTS{alertname="FeedStale"} or absent(unbunch_feed_age_seconds))
            )
          )
        for: 5m
        labels: { team: data, severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of pings are rejected, most as {{ $labels.reason }}. See the log."

      - alert: TripIdsUnmatched
        expr: min(unbunch_gtfs_trip_match_ratio) < 0.9
        for: 15m
        labels: { team: data, severity: warning }
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the pings' trip ids are in the GTFS feed in force. Check for a newer feed."

      - alert: GtfsUpdateFailing
        expr: max by (source) (unbunch_gtfs_update_failing) == 1
        for: 1h
        labels: { team: data, severity: warning }
        annotations:
          summary: "The GTFS feed at {{ $labels.source }} is refused or unreachable, so the earlier one stays in force. See the log."

      - alert: ConsumerLag
        expr: sum by (topic) (unbunch_consumer_lag_messages) > 100
        for: 5m
        labels: { team: data, severity: warning }
        annotations:
          summary: "{{ $value }} messages are waiting in {{ $labels.topic }}. Start more replicas."

      - alert: EtaDrift
        expr: >-
          sum by (horizon) (increase(unbunch_eta_error_seconds_sum[1h]))
            / (sum by (horizon) (increase(unbunch_eta_error_seconds_count[1h])) >= 100)
          > 1.5 * sum by (horizon) (increase(unbunch_eta_error_seconds_sum[1w] offset 2h))
            / sum by (horizon) (increase(unbunch_eta_error_seconds_count[1w] offset 2h))
        for: 30m
        labels: { team: data, severity: warning }
        annotations:
          summary: "ETAs {{ $labels.horizon }} ahead are off by {{ $value | humanizeDuration }}, over 1.5 times last week's error."

      - alert: ModelFailing
        expr: sum(rate(unbunch_model_fallbacks_total[10m])) > 0
        for: 10m
        labels: { team: data, severity: warning }
        annotations:
          summary: The model is failing, so ETAs come from link times. See the workers' logs.

      # These counters appear with their first event, which increase() alone would miss.
      - alert: MessagesLost
        expr: >-
          sum by (topic) (
            unbunch_lost_messages_total unless unbunch_lost_messages_total offset 15m
            or increase(unbunch_lost_messages_total[15m])
          ) > 0
        labels: { team: data, severity: critical }
        annotations:
          summary: "Messages in {{ $labels.topic }} expired before they were read."

      - alert: DeadLetters
        expr: >-
          sum by (topic) (
            unbunch_dead_letters_total unless unbunch_dead_letters_total offset 15m
            or increase(unbunch_dead_letters_total[15m])
          ) > 0
        labels: { team: data, severity: warning }
        annotations:
          summary: "Messages in {{ $labels.topic }} could not be used."

      - alert: PipelineDown
        expr: absent(unbunch_clock_timestamp_seconds)
        for: 5m
        labels: { team: data, severity: critical }
        annotations:
          summary: No unbunch process is publishing results.
