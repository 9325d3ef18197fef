package health

import (
	"fmt"
	"strings"
	"testing"
)

func TestBuiltInRulesCompile(t *testing.T) {
	rules, err := builtInRules()
	if err != nil || len(rules) == 0 {
		t.Fatal(err)
	}
	for kind, rule := range rules {
		if _, err := rule.compiled(); err != nil {
			t.Errorf("%s: %v", kind, err)
		}
	}
}

func TestBuiltInRules(t *testing.T) {
	// of takes a kind with its group, and the object's other fields.
	of := func(kind, fields string) string {
		name, group, _ := strings.Cut(kind, ".")
		if !strings.Contains(fields, "metadata:") {
			fields += ", metadata: {generation: 2}"
		}
		return fmt.Sprintf("apiVersion: %s/v1, kind: %s, %s", group, name, strings.TrimPrefix(fields, ", "))
	}
	// with takes conditions, each written Type=Status.
	with := func(kind, fields string, conditions ...string) string {
		var items []string
		for _, c := range conditions {
			name, status, _ := strings.Cut(c, "=")
			items = append(items, fmt.Sprintf("{type: %s, status: '%s', reason: Why, message: words}", name, status))
		}
		return of(kind, "status: {"+fields+" conditions: ["+strings.Join(items, ", ")+"]}")
	}
	rollout := func(steps, status string) string {
		return of("Rollout.argoproj.io", "spec: {strategy: {canary: {steps: ["+steps+"]}}}, status: {"+status+"}")
	}
	const atAPause = "observedGeneration: '2', phase: Paused, currentStepIndex: 0, pauseConditions: [{reason: CanaryPauseStep}]"
	const gateway, ceph, search = "Gateway.gateway.networking.k8s.io", "CephCluster.ceph.rook.io", "Elasticsearch.elasticsearch.k8s.elastic.co"
	expectAll(t, nil, map[string]expectation{
		"healthy Rollout":            {rollout("", "observedGeneration: '2', phase: Healthy"), Ready, ""},
		"Rollout not yet seen":       {rollout("", "observedGeneration: '1', phase: Healthy"), Progressing, ""},
		"aborted Rollout":            {rollout("", "observedGeneration: '2', phase: Degraded, abort: true, message: metric failed"), Failed, "metric failed"},
		"Rollout that is mended":     {rollout("", "observedGeneration: '1', phase: Degraded, abort: true"), Progressing, ""},
		"Rollout before its Service": {rollout("", "observedGeneration: '2', phase: Degraded, message: InvalidSpec"), Progressing, "InvalidSpec"},
		"Rollout at a timed pause":   {rollout("{pause: {duration: 1m}}", atAPause), Progressing, "Paused"},
		"Rollout to be promoted":     {rollout("{pause: {}}", atAPause), Dormant, "Paused"},
		"aborted Rollout of a Deployment": {
			of("Rollout.argoproj.io", "spec: {workloadRef: {}}, status: {phase: Degraded, abort: true, message: aborted}"), Progressing, "aborted",
		},
		"Application with a wrong path": {
			of("Application.argoproj.io", "status: {health: {status: Healthy}, conditions: [{type: ComparisonError, message: no such path}]}"),
			Progressing, "ComparisonError: no such path",
		},
		"route with no parents yet": {of("HTTPRoute.gateway.networking.k8s.io", "status: {parents: []}"), Unknown, "no status"},
		"unmanaged topic":           {with("KafkaTopic.kafka.strimzi.io", "", "Unmanaged=True"), Dormant, ""},
		"database on a replica":     {of("Database.postgresql.cnpg.io", "status: {message: waiting for the cluster to become primary}"), Dormant, "primary"},
		"policy without reports": {
			of("ValidatingPolicy.policies.kyverno.io", "status: {conditionStatus: {ready: false, conditions: [{type: WebhookConfigured, status: 'True'}]}}"), Ready, "",
		},
		"failed analysis":            {of("AnalysisRun.argoproj.io", "status: {phase: Failed}"), Failed, "Failed"},
		"degraded Application":       {of("Application.argoproj.io", "status: {health: {status: Degraded}}"), Progressing, "its health is Degraded"},
		"Application synced by hand": {of("Application.argoproj.io", "status: {health: {status: Missing}}"), Dormant, "Missing"},
		"ApplicationSet in error":    {with("ApplicationSet.argoproj.io", "", "ResourcesUpToDate=True", "ErrorOccurred=True"), Progressing, ""},
		"Sensor without a bus":       {with("Sensor.argoproj.io", "", "Deployed=True", "DependenciesProvided=False"), Progressing, "DependenciesProvided"},
		"programmed Gateway":         {with(gateway, "", "Accepted=True", "Programmed=True"), Ready, ""},
		"Gateway with a bad listener": {
			with(gateway, "listeners: [{name: https, conditions: [{type: ResolvedRefs, status: 'False', reason: BadRef, message: no Secret}]}],", "Programmed=True"),
			Progressing, "listener https, ResolvedRefs is False: BadRef: no Secret",
		},
		"rejected route": {
			of("HTTPRoute.gateway.networking.k8s.io", "status: {parents: [{parentRef: {name: edge}, conditions: [{type: Accepted, status: 'False', reason: NotAllowed}]}]}"),
			Progressing, "parent edge, Accepted is False: NotAllowed",
		},
		"route that nobody has seen": {of("HTTPRoute.gateway.networking.k8s.io", ""), Unknown, "no status"},
		"new Certificate":            {of("Certificate.cert-manager.io", ""), Progressing, "no status"},
		"renewing Certificate":       {with("Certificate.cert-manager.io", "", "Ready=True", "Issuing=True"), Ready, ""},
		"denied request":             {with("CertificateRequest.cert-manager.io", "", "Ready=False", "Denied=True"), Failed, "words"},
		"unsynced secret":            {with("ExternalSecret.external-secrets.io", "", "Ready=False"), Progressing, "words"},
		"secret missing in a namespace": {
			with("ClusterExternalSecret.external-secrets.io", "failedNamespaces: [{namespace: a, reason: denied}],", "Ready=True"), Progressing, "namespace a: denied",
		},
		"seal that no key opens":   {with("SealedSecret.bitnami.com", "", "Synced=False"), Progressing, "words"},
		"idle scaler":              {with("ScaledObject.keda.sh", "", "Ready=True", "Active=False", "Fallback=False"), Ready, ""},
		"scaler without metrics":   {with("ScaledObject.keda.sh", "", "Ready=True", "Fallback=True"), Progressing, "words"},
		"healthy database":         {of("Cluster.postgresql.cnpg.io", "status: {phase: Cluster in healthy state}"), Ready, ""},
		"failing over":             {of("Cluster.postgresql.cnpg.io", "status: {phase: Failing over, phaseReason: to b}"), Progressing, "Failing over: to b"},
		"hibernating database":     {of("Cluster.postgresql.cnpg.io", "metadata: {annotations: {cnpg.io/hibernation: 'on'}}"), Dormant, ""},
		"Kafka that is not ready":  {with("Kafka.kafka.strimzi.io", "", "NotReady=True"), Progressing, "words"},
		"Kafka with a warning":     {with("Kafka.kafka.strimzi.io", "", "Warning=True", "Ready=True"), Ready, ""},
		"failed task":              {with("KafkaConnector.kafka.strimzi.io", "connectorStatus: {tasks: [{state: FAILED}]},", "Ready=True"), Progressing, "tasks"},
		"yellow Elasticsearch":     {of(search, "status: {phase: Ready, health: yellow}"), Ready, ""},
		"red Elasticsearch":        {of(search, "status: {phase: Ready, health: red}"), Progressing, "health is red"},
		"red Kibana":               {of("Kibana.kibana.k8s.elastic.co", "status: {health: red}"), Progressing, "red"},
		"Ceph with a warning":      {of(ceph, "status: {phase: Ready, ceph: {health: HEALTH_WARN}}"), Ready, ""},
		"Ceph in error":            {of(ceph, "status: {phase: Ready, ceph: {health: HEALTH_ERR, details: {OSD_FULL: {message: 1 full osd}}}}"), Progressing, "HEALTH_ERR; 1 full osd"},
		"unhealthy provider":       {with("Provider.pkg.crossplane.io", "", "Installed=True", "Healthy=False"), Progressing, "Healthy"},
		"new managed resource":     {of("Bucket.s3.aws.upbound.io", "spec: {forProvider: {}}"), Progressing, "no status"},
		"provider's configuration": {of("ProviderConfig.aws.upbound.io", "status: {users: 2}"), Ready, ""},
		"degraded Prometheus":      {with("Prometheus.monitoring.coreos.com", "", "Available=Degraded", "Reconciled=True"), Progressing, "Available is Degraded"},
		"ServiceMonitor":           {of("ServiceMonitor.monitoring.coreos.com", ""), Ready, ""},
		"rejected ServiceMonitor": {
			of("ServiceMonitor.monitoring.coreos.com", "status: {bindings: [{name: main, conditions: [{type: Accepted, status: 'False', message: bad regex}]}]}"),
			Progressing, "main rejects it: bad regex",
		},
		"Knative Service":       {with("Service.serving.knative.dev", "", "Ready=Unknown"), Progressing, "words"},
		"failed canary":         {with("Canary.flagger.app", "phase: Failed,", "Promoted=False"), Progressing, "Failed: words"},
		"promoted canary":       {with("Canary.flagger.app", "phase: Succeeded,", "Promoted=True"), Ready, ""},
		"provisioned cluster":   {with("Cluster.cluster.x-k8s.io", "phase: Provisioned,", "Available=True"), Ready, ""},
		"failed machine":        {of("Machine.cluster.x-k8s.io", "status: {phase: Failed, failureReason: Quota, failureMessage: no cores}"), Failed, "no cores"},
		"unhealthy machines":    {of("MachineHealthCheck.cluster.x-k8s.io", "status: {currentHealthy: 1, expectedMachines: 3}"), Progressing, "1/3"},
		"scheduled backup":      {with("Backup.k8s.mariadb.com", "", "Complete=False") + ", spec: {schedule: {}}", Ready, ""},
		"failed SQL":            {of("SqlJob.k8s.mariadb.com", "status: {conditions: [{type: Complete, status: 'True', message: Failed}]}"), Progressing, "has failed"},
		"RabbitMQ lacks a node": {with("RabbitmqCluster.rabbitmq.com", "", "AllReplicasReady=False", "ClusterAvailable=True"), Progressing, "AllReplicasReady"},
		"Kyverno's policy":      {with("ClusterPolicy.kyverno.io", "", "Ready=True"), Ready, ""},
		"a shape that is new":   {of(ceph, "status: {phase: Ready, ceph: [], conditions: [{type: Ready, status: 'True'}]}"), Ready, ""},
	})
}
