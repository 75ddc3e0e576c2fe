# Run with: promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: bunching alerts once it has lasted, and not on a handful of headways
    interval: 1m
    input_series:
      - { series: 'unbunch_headway_bunched_ratio{route="14",direction="0"}', values: 0.3x60 }
      - { series: 'unbunch_recent_headways{route="14",direction="0"}', values: 80x60 }
      - { series: 'unbunch_headway_bunched_ratio{route="99",direction="0"}', values: 0.5x60 }
      - { series: 'unbunch_recent_headways{route="99",direction="0"}', values: 4x60 }
    alert_rule_test:
      - { alertname: SustainedBunching, eval_time: 20m, exp_alerts: [] }
      - alertname: SustainedBunching
        eval_time: 31m
        exp_alerts:
          - exp_labels: { route: "14", direction: "0", team: control-room, severity: warning }
            exp_annotations: { summary: "Route 14, direction 0: 30% of headways are bunched." }

  - name: a gap is judged against the route's own headway
    interval: 1m
    input_series:
      - { series: 'unbunch_longest_gap_seconds{route="14",direction="0"}', values: 1500x20 }
      - { series: 'unbunch_headway_nominal_seconds{route="14",direction="0"}', values: 480x20 }
      - { series: 'unbunch_longest_gap_seconds{route="99",direction="0"}', values: 1900x20 }
      - { series: 'unbunch_headway_nominal_seconds{route="99",direction="0"}', values: 1800x20 }
    alert_rule_test:
      - alertname: ServiceGap
        eval_time: 6m
        exp_alerts:
          - exp_labels: { route: "14", direction: "0", team: control-room, severity: warning }
            exp_annotations: { summary: "Route 14, direction 0: a gap of 25m 0s between buses." }

  - name: a busy route that vanishes alerts until it is back, and one that winds down does not
    interval: 1m
    input_series:
      - { series: unbunch_clock_timestamp_seconds, values: 0+60x120 }
      - { series: unbunch_feed_age_seconds, values: 10x120 }
      - { series: 'unbunch_last_bus_timestamp_seconds{route="14"}', values: 0+60x29 1800x69 6000+60x20 }
      - { series: 'unbunch_buses{route="14"}', values: 8x30 stale }
      - { series: 'unbunch_last_bus_timestamp_seconds{route="99"}', values: 0+60x29 1800x90 }
      - { series: 'unbunch_buses{route="99"}', values: 4x9 2x9 1x10 stale }
    alert_rule_test:
      - { alertname: RouteVanished, eval_time: 39m, exp_alerts: [] }
      - alertname: RouteVanished
        eval_time: 90m
        exp_alerts:
          - exp_labels: { route: "14", team: control-room, severity: critical }
            exp_annotations: { summary: "Route 14 has had no bus for 1h 0m 0s, though others report." }
      - { alertname: RouteVanished, eval_time: 101m, exp_alerts: [] }

  - name: a dead feed raises one alert, and not one for each route
    interval: 1m
    input_series:
      - { series: unbunch_clock_timestamp_seconds, values: 0+60x90 }
      - { series: unbunch_feed_age_seconds, values: 10x29 0+60x60 }
      - { series: 'unbunch_last_bus_timestamp_seconds{route="14"}', values: 0+60x29 1800x60 }
      - { series: 'unbunch_buses{route="14"}', values: 8x30 stale }
    alert_rule_test:
      - { alertname: RouteVanished, eval_time: 42m, exp_alerts: [] }
      - alertname: FeedStale
        eval_time: 80m
        exp_alerts:
          - exp_labels: { team: data, severity: critical }
            exp_annotations: { summary: No bus has reported for 50m 0s. Advice is withdrawn. }

  - name: the night is not a stale feed
    interval: 1m
    input_series:
      - { series: unbunch_feed_age_seconds, values: 10x29 0+60x60 }
      - { series: 'unbunch_buses{route="14"}', values: 4x9 2x9 1x10 stale }
    alert_rule_test:
      - { alertname: FeedStale, eval_time: 40m, exp_alerts: [] }

  - name: mass rejection alerts when it lasts, and ends with it
    interval: 1m
    input_series:
      - { series: 'unbunch_mass_rejection_ratio{reason="future"}', values: 1x2 stale _x4 0.8x12 stale }
      - { series: unbunch_feed_age_seconds, values: 10x30 }
    alert_rule_test:
      - { alertname: PingsRejected, eval_time: 10m, exp_alerts: [] }
      - alertname: PingsRejected
        eval_time: 15m
        exp_alerts:
          - exp_labels: { reason: future, team: data, severity: critical }
            exp_annotations: { summary: "80% of pings are rejected, most as future. See the log." }
      - { alertname: PingsRejected, eval_time: 25m, exp_alerts: [] }

  - name: stale pings alert from the start and in service, but not while buses are parked for the night
    interval: 1m
    input_series:
      - { series: 'unbunch_mass_rejection_ratio{reason="stale"}', values: 1x9 stale _x29 1x29 stale _x29 1x30 }
      - { series: unbunch_feed_age_seconds, values: _x10 10x19 0+60x39 10x19 0+60x40 }
      - { series: 'unbunch_buses{route="14"}', values: _x10 1x19 stale _x39 8x19 stale }
    alert_rule_test:
      - alertname: PingsRejected
        eval_time: 6m
        exp_alerts: &stale
          - exp_labels: { reason: stale, team: data, severity: critical }
            exp_annotations: { summary: "100% of pings are rejected, most as stale. See the log." }
      - { alertname: PingsRejected, eval_time: 60m, exp_alerts: [] }
      - { alertname: PingsRejected, eval_time: 110m, exp_alerts: *stale }

  - name: lag alerts when it lasts
    interval: 1m
    input_series:
      - { series: 'unbunch_consumer_lag_messages{topic="frames",partition="0"}', values: 900x2 0x5 400x20 }
    alert_rule_test:
      - { alertname: ConsumerLag, eval_time: 8m, exp_alerts: [] }
      - alertname: ConsumerLag
        eval_time: 15m
        exp_alerts:
          - exp_labels: { topic: frames, team: data, severity: warning }
            exp_annotations: { summary: 400 messages are waiting in frames. Start more replicas. }

  - name: ETA error that doubles is drift
    interval: 1m
    input_series:
      - { series: 'unbunch_eta_error_seconds_count{horizon="3-6 min"}', values: 0+10x480 }
      - { series: 'unbunch_eta_error_seconds_sum{horizon="3-6 min"}', values: 0+400x359 144000+800x120 }
    alert_rule_test:
      - { alertname: EtaDrift, eval_time: 6h, exp_alerts: [] }
      - alertname: EtaDrift
        eval_time: 7h30m
        exp_alerts:
          - exp_labels: { horizon: 3-6 min, team: data, severity: warning }
            exp_annotations: { summary: "ETAs 3-6 min ahead are off by 1m 20s, over 1.5 times last week's error." }

  - name: failures of the feed, the model and the messages
    interval: 1m
    input_series:
      - { series: 'unbunch_feed_polls_total{outcome="failed"}', values: 0+2x40 }
      - { series: unbunch_model_fallbacks_total, values: 0+50x40 }
      - { series: 'unbunch_lost_messages_total{topic="frames"}', values: _x10 7x30 }
      - { series: 'unbunch_dead_letters_total{topic="pings"}', values: _x10 1x30 }
    alert_rule_test:
      - alertname: FeedFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { team: data, severity: warning }
            exp_annotations: { summary: 100% of the polls of the live feed fail. }
      - alertname: ModelFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { team: data, severity: warning }
            exp_annotations: { summary: "The model is failing, so ETAs come from link times. See the workers' logs." }
      - alertname: MessagesLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: { topic: frames, team: data, severity: critical }
            exp_annotations: { summary: Messages in frames expired before they were read. }
      - { alertname: MessagesLost, eval_time: 35m, exp_alerts: [] }
      - alertname: DeadLetters
        eval_time: 15m
        exp_alerts:
          - exp_labels: { topic: pings, team: data, severity: warning }
            exp_annotations: { summary: Messages in pings could not be used. }
      - alertname: PipelineDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { team: data, severity: critical }
            exp_annotations: { summary: No unbunch process is publishing results. }

  - name: unmatched trip ids alert once they have lasted, and resolve with a new feed
    interval: 1m
    input_series:
      - { series: unbunch_gtfs_trip_match_ratio, values: 0.95x29 0.8x29 1x10 }
    alert_rule_test:
      - { alertname: TripIdsUnmatched, eval_time: 29m, exp_alerts: [] }
      - { alertname: TripIdsUnmatched, eval_time: 44m, exp_alerts: [] }
      - alertname: TripIdsUnmatched
        eval_time: 46m
        exp_alerts:
          - exp_labels: { team: data, severity: warning }
            exp_annotations:
              summary: "Only 80% of the pings' trip ids are in the GTFS feed in force. Check for a newer feed."
      - { alertname: TripIdsUnmatched, eval_time: 61m, exp_alerts: [] }

  - name: a GTFS feed that stays refused alerts, and one failed download does not
    interval: 1m
    input_series:
      - { series: 'unbunch_gtfs_update_failing{source="a.example"}', values: 1x70 }
      - { series: 'unbunch_gtfs_update_failing{source="b.example"}', values: 0x50 1x19 }
    alert_rule_test:
      - alertname: GtfsUpdateFailing
        eval_time: 65m
        exp_alerts:
          - exp_labels: { source: a.example, team: data, severity: warning }
            exp_annotations:
              summary: "The GTFS feed at a.example is refused or unreachable, so the earlier one stays in force. See the log."
