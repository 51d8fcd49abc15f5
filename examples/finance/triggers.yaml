# Runs one load per day, after that day's transactions and rates have both arrived, in either order.
apiVersion: onset.dev/v1alpha1
kind: FileTrigger
metadata: {name: daily-files}
spec:
  pipeline: load
  sources:
  - name: transactions
    connection: lake
    path: /finance/transactions/*.csv
    regex: '(?P<day>\d{4}-\d\d-\d\d)'
    download: true
  - name: rates
    connection: bank
    path: /finance/fx_rates/
    regex: '(?P<day>\d{4}-\d\d-\d\d)'
  match: All
  join: {key: [day], within: 7d}
  parameters:
  - {name: day, from: file.groups.day}
  overdue: {cron: "0 6 * * MON-FRI", within: 8h, pipeline: page-on-call}
---
apiVersion: onset.dev/v1alpha1
kind: PipelineTrigger
metadata: {name: after-load}
spec:
  pipeline: report
  upstreams: [{pipeline: load}]
  parameters:
  - {name: day, from: upstream.parameters.day}
  - {name: dir, from: upstream.outputs.dir}
---
# Fires when any Pipeline in the namespace fails or is stopped, except notify itself.
apiVersion: onset.dev/v1alpha1
kind: PipelineTrigger
metadata: {name: on-trouble}
spec:
  pipeline: notify
  upstreams: [{selector: {}, outcomes: [Failed, Stopped]}]
  parameters:
  - {name: pipeline, from: upstream.pipeline}
  - {name: outcome, from: upstream.outcome}
  - {name: message, from: upstream.message}
