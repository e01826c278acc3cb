package main

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/examples/operator/greeting"
)

const (
	operatorLabel = "example.rotorca.io/operator"

	answerAnnotation   = "example.rotorca.io/answer"
	callsAnnotation    = "example.rotorca.io/calls"
	failuresAnnotation = "example.rotorca.io/failures"
	errorAnnotation    = "example.rotorca.io/last-error"
)

// errStarting means that there is no runner to call yet.
var errStarting = errors.New("the runner is starting")

type reconciler struct {
	client      client.Client
	issuer      api.Issuer
	name, image string
	interval    time.Duration
}

func (r *reconciler) addTo(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).
		// Recording an answer must not cause another call.
		For(&corev1.ConfigMap{}, builder.WithPredicates(predicate.LabelChangedPredicate{})).
		Owns(&corev1.Pod{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4, ReconciliationTimeout: time.Minute}).
		Complete(r)
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var order corev1.ConfigMap
	if err := r.client.Get(ctx, req.NamespacedName, &order); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	answer, err := r.greet(ctx, &order)
	patch := client.MergeFrom(order.DeepCopy())
	switch {
	case errors.Is(err, api.ErrNamespaceTerminating):
		return ctrl.Result{}, nil
	case errors.Is(err, errStarting):
		return ctrl.Result{RequeueAfter: r.interval}, nil
	case err != nil:
		ctrl.LoggerFrom(ctx).Error(err, "No answer")
		metav1.SetMetaDataAnnotation(&order.ObjectMeta, errorAnnotation, err.Error())
		count(&order, failuresAnnotation)
	default:
		metav1.SetMetaDataAnnotation(&order.ObjectMeta, answerAnnotation, answer)
		count(&order, callsAnnotation)
	}
	if err := r.client.Patch(ctx, &order, patch); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	return ctrl.Result{RequeueAfter: r.interval}, nil
}

// greet makes sure of the Secret and of the pod, and calls the pod.
func (r *reconciler) greet(ctx context.Context, order *corev1.ConfigMap) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()

	res, err := r.issuer.Ensure(ctx, api.Request{Namespace: order.Namespace})
	if err != nil {
		return "", err
	}
	pod, err := r.runner(ctx, order, res)
	if err != nil {
		return "", err
	}

	conn, err := res.Dial(pod.Status.PodIP, greeting.Port)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return greeting.Greet(ctx, conn, cmp.Or(order.Data["name"], "world"))
}

// runner returns the order's pod once it is ready, and starts one if there is none.
func (r *reconciler) runner(ctx context.Context, order *corev1.ConfigMap, res api.Result) (*corev1.Pod, error) {
	wanted := r.runnerPod(order, res)
	var pod corev1.Pod
	err := r.client.Get(ctx, client.ObjectKeyFromObject(wanted), &pod)
	switch {
	case apierrors.IsNotFound(err):
		err = client.IgnoreAlreadyExists(r.client.Create(ctx, wanted))
	case err != nil:
	case pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded: // evicted
		err = client.IgnoreNotFound(r.client.Delete(ctx, &pod))
	case isReady(&pod):
		return &pod, nil
	}
	return nil, cmp.Or(err, errStarting)
}

func count(order *corev1.ConfigMap, annotation string) {
	n, _ := strconv.Atoi(order.Annotations[annotation]) // anything else starts again from zero
	metav1.SetMetaDataAnnotation(&order.ObjectMeta, annotation, strconv.Itoa(n+1))
}
