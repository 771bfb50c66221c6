// Alerts on the lines that the sweep logs each minute. host.json keeps those from being sampled.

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
| project timestamp, queue = tostring(depth.queue), paused = tobool(depth.paused), dead = toreal(depth.dead), queued = toreal(depth.queued), oldest = toreal(depth.oldestQueuedSeconds)
'''

var sweepLines = '''
traces
| where message == "quayside.sweep finished"
'''

var queueAlerts = [
  {
    name: 'dead-letters'
    description: 'A queue has dead letters. See docs/runbook.md#dead-letters in Quayside.'
    severity: 2
    query: queueLines
    column: 'dead'
    threshold: 1
  }
  {
    name: 'backlog-age'
    description: 'A job is overdue, in a queue that is not paused. See docs/runbook.md#backlog-age in Quayside.'
    severity: 2
    query: '${queueLines}| where not(paused)'
    column: 'oldest'
    threshold: backlogSeconds
  }
  {
    name: 'backlog-depth'
    description: 'A queue holds many queued jobs, delayed ones included. See docs/runbook.md#backlog-depth in Quayside.'
    severity: 3
    query: queueLines
    column: 'queued'
    threshold: backlogJobs
  }
]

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

resource queueRules 'Microsoft.Insights/scheduledQueryRules@2022-06-15' = [
  for alert in queueAlerts: {
    name: '${alert.name}-${suffix}'
    location: location
    tags: tags
    kind: 'LogAlert'
    properties: {
      description: alert.description
      severity: alert.severity
      enabled: true
      scopes: [insightsId]
      evaluationFrequency: 'PT5M'
      windowSize: 'PT10M'
      autoMitigate: true
      // A new workspace may not have the table yet.
      skipQueryValidation: true
      criteria: {
        allOf: [
          {
            query: alert.query
            metricMeasureColumn: alert.column
            timeAggregation: 'Maximum'
            dimensions: [{ name: 'queue', operator: 'Include', values: ['*'] }]
            operator: 'GreaterThanOrEqual'
            threshold: alert.threshold
            failingPeriods: { numberOfEvaluationPeriods: 1, minFailingPeriodsToAlert: 1 }
          }
        ]
      }
      actions: { actionGroups: [recipients.id] }
    }
  }
]

resource sweepRule 'Microsoft.Insights/scheduledQueryRules@2022-06-15' = {
  name: 'sweep-stopped-${suffix}'
  location: location
  tags: tags
  kind: 'LogAlert'
  properties: {
    description: 'No sweep has finished for 15 minutes. Interrupted jobs are not recovered, and the other alerts cannot fire. See docs/runbook.md#sweep-stopped in Quayside.'
    severity: 1
    enabled: true
    scopes: [insightsId]
    evaluationFrequency: 'PT5M'
    windowSize: 'PT15M'
    autoMitigate: true
    skipQueryValidation: true
    criteria: {
      allOf: [
        {
          query: sweepLines
          timeAggregation: 'Count'
          operator: 'LessThan'
          threshold: 1
          failingPeriods: { numberOfEvaluationPeriods: 1, minFailingPeriodsToAlert: 1 }
        }
      ]
    }
    actions: { actionGroups: [recipients.id] }
  }
}
