// Package events records an installation's Kubernetes Events.
//
// They all go on its trust ConfigMap, in its own namespace: a tenant's may be
// missing or terminating, or out of rotorca's reach, just when there is
// something to say. The field path names the object that an Event is about.
package events

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/rotorca/rotorca/secrets"
)

// A Recorder sends core/v1 Events. A nil Recorder discards them.
type Recorder struct {
	on       secrets.Ref
	recorder record.EventRecorder
}

// Start returns a Recorder that works until ctx ends. Events are sent in the
// background, at most 25 of one subject and reason and then one in five minutes.
func Start(ctx context.Context, config *rest.Config, installation secrets.Installation) (*Recorder, error) {
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("connect for Events: %w", err)
	}
	subject := func(e *corev1.Event) string { return e.InvolvedObject.FieldPath + "\x00" + e.Reason }
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		SpamKeyFunc: subject,
		KeyFunc:     func(e *corev1.Event) (string, string) { return subject(e), e.Message },
	}))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: client.Events(installation.Namespace)})
	return &Recorder{
		on:       installation.TrustConfigMap(),
		recorder: broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "rotorca"}),
	}, nil
}

// Record sends an Event of type Normal or Warning. Its subject is an object as
// [secrets.Ref] prints it, such as "Secret team-a/rotorca-runner".
func (r *Recorder) Record(eventType, subject, reason, message string) {
	if r == nil {
		return
	}
	on := &corev1.ObjectReference{APIVersion: "v1", Kind: string(r.on.Kind), Namespace: r.on.Namespace, Name: r.on.Name, FieldPath: subject}
	r.recorder.Event(on, eventType, reason, message)
}
