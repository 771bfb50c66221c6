targetScope = 'subscription'

@description('Names the resource group, and tells this deployment from others.')
@minLength(1)
@maxLength(64)
param environmentName string

@description('A region that offers the Flex Consumption plan.')
@minLength(1)
param location string

@allowed(['22', '24'])
param nodeVersion string = '24'

@description('The memory of each instance. Time on an instance is billed in proportion to it.')
@allowed([512, 2048, 4096])
param instanceMemoryMB int = 2048

@description('How far each group of functions may scale out.')
@minValue(1)
@maxValue(1000)
param maximumInstances int = 40

@description('Instances kept ready for HTTP requests. They are billed while idle.')
@minValue(0)
param warmInstances int = 0

@description('The queues that each keep one instance ready, with commas between their names.')
param warmQueues string = ''

@description('The namespace that the app passes to register. It starts the names of its functions.')
param appNamespace string = 'quayside'

@description('The requests that one instance serves at once. 0 means 100 for each 2,048 MB.')
@minValue(0)
@maxValue(1000)
param httpConcurrency int = 0

@description('ZRS keeps jobs through the loss of a data centre, in regions that have zones.')
@allowed(['Standard_LRS', 'Standard_ZRS'])
param storageSku string = 'Standard_LRS'

@description('Whether to create the alert rule, which has a monthly price.')
param withAlerts bool = true

@description('Who gets the alerts. When empty, the owners of the subscription do.')
param alertEmail string = ''

@description('Alert when a queue holds this many queued jobs.')
@minValue(1)
param alertBacklogJobs int = 5000

@description('Alert when a due job has waited this long.')
@minValue(1)
param alertBacklogSeconds int = 900

var suffix = uniqueString(subscription().id, environmentName, location)
var tags = { 'azd-env-name': environmentName }

resource group 'Microsoft.Resources/resourceGroups@2022-09-01' = {
  name: 'rg-${environmentName}'
  location: location
  tags: tags
}

module app 'app.bicep' = {
  name: 'app'
  scope: group
  params: {
    suffix: suffix
    location: location
    tags: tags
    nodeVersion: nodeVersion
    instanceMemoryMB: instanceMemoryMB
    maximumInstances: maximumInstances
    warmInstances: warmInstances
    warmQueues: warmQueues
    appNamespace: appNamespace
    httpConcurrency: httpConcurrency
    storageSku: storageSku
  }
}

module alerts 'alerts.bicep' = if (withAlerts) {
  name: 'alerts'
  scope: group
  params: {
    suffix: suffix
    location: location
    tags: tags
    insightsId: app.outputs.insightsId
    email: alertEmail
    backlogJobs: alertBacklogJobs
    backlogSeconds: alertBacklogSeconds
  }
}

output AZURE_RESOURCE_GROUP string = group.name
output AZURE_FUNCTION_NAME string = app.outputs.name
output QUAYSIDE_URL string = app.outputs.url
