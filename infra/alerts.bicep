// Alerts on the lines that the sweep logs each minute. host.json keeps those from being sampled.
//
// Azure charges for each rule, and for each further time series that its query returns. So there
// is one rule, whose query returns a row only for what is wrong: the alert's name and its queue.

param suffix string
param location string
param tags object
param insightsId string
param email string
param backlogJobs int
param backlogSeconds int

var ownerRole = '8e3af657-a8ff-443c-a75c-2fe8c4bcb635'

// A queue that has queued or dead jobs logs a line with its name and its figures, as JSON.
var queueLines = '''
traces
| where message startswith "quayside.queue "
| extend depth = parse_json(substring(message, 15))
| project queue = tostring(depth.queue), paused = tobool(depth.paused), dead = toreal(depth.dead), queued = toreal(depth.queued), oldest = toreal(depth.oldestQueuedSeconds)
'''

var sweepLines = '''
traces
| where message == "quayside.sweep finished"
'''

var alerts = '''
union
  (queues | where dead > 0 | project alert = "dead-letters", queue),
  (queues | where oldest >= backlogSeconds and not(paused) | project alert = "backlog-age", queue),
  (queues | where queued >= backlogJobs | project alert = "backlog-depth", queue),
  (sweeps | count | where Count == 0 | project alert = "sweep-stopped", queue = "(all)")
| distinct alert, queue
'''

var query = 'let backlogJobs = ${backlogJobs}; let backlogSeconds = ${backlogSeconds}; let queues = ${queueLines}; let sweeps = ${sweepLines}; ${alerts}'

resource recipients 'Microsoft.Insights/actionGroups@2023-01-01' = {
  name: 'ag-${suffix}'
  location: 'global'
  tags: tags
  properties: {
    groupShortName: 'quayside'
    enabled: true
    emailReceivers: empty(email) ? [] : [{ name: 'email', emailAddress: email, useCommonAlertSchema: true }]
    armRoleReceivers: empty(email) ? [{ name: 'owners', roleId: ownerRole, useCommonAlertSchema: true }] : []
  }
}

resource rule 'Microsoft.Insights/scheduledQueryRules@2022-06-15' = {
  name: 'quayside-${suffix}'
  location: location
  tags: tags
  kind: 'LogAlert'
  properties: {
    description: 'The dimensions say which alert this is, and for which queue. Look the alert up in docs/runbook.md in Quayside.'
    severity: 2
    enabled: true
    scopes: [insightsId]
    evaluationFrequency: 'PT5M'
    windowSize: 'PT15M'
    autoMitigate: true
    // A new workspace may not have the table yet.
    skipQueryValidation: true
    criteria: {
      allOf: [
        {
          query: query
          timeAggregation: 'Count'
          dimensions: [
            { name: 'alert', operator: 'Include', values: ['*'] }
            { name: 'queue', operator: 'Include', values: ['*'] }
          ]
          operator: 'GreaterThan'
          threshold: 0
          failingPeriods: { numberOfEvaluationPeriods: 1, minFailingPeriodsToAlert: 1 }
        }
      ]
    }
    actions: { actionGroups: [recipients.id] }
  }
}
