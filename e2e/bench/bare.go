package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"
)

const inFlight = 64

// client is the least that a client can do. It shows what the API server itself costs.
type client struct {
	http *http.Client
	host string
}

func newClient(config *rest.Config) client {
	return client{must(rest.HTTPClientFor(config)), config.Host}
}

func (c client) send(method, path, contentType, body string) ([]byte, error) {
	request := must(http.NewRequest(method, c.host+path, strings.NewReader(body)))
	request.Header.Set("Content-Type", contentType)
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s", method, path, bytes.TrimSpace(answer))
	}
	return answer, errors.Join(err, response.Body.Close())
}

func (c client) apply(path, query, body string) error {
	_, err := c.send(http.MethodPatch, path+"?force=true&"+query, "application/apply-patch+yaml", body)
	return err
}

type document struct{ kind, namespace, name, path, json string }

func collection(apiVersion, kind, namespace string) string {
	path := "/apis/" + apiVersion
	if apiVersion == "v1" {
		path = "/api/v1"
	}
	if namespace != "" {
		path += "/namespaces/" + namespace
	}
	return path + "/" + strings.ToLower(strings.Replace(kind, "Repository", "Repositorie", 1)) + "s"
}

func parse(files map[string]string) (namespaces, others []document) {
	for _, content := range files {
		for text := range strings.SplitSeq(content, "\n---\n") {
			var head struct {
				APIVersion, Kind string
				Metadata         struct{ Name, Namespace string }
			}
			body := must(yaml.YAMLToJSON([]byte(text)))
			check(json.Unmarshal(body, &head))
			d := document{head.Kind, head.Metadata.Namespace, head.Metadata.Name, collection(head.APIVersion, head.Kind, head.Metadata.Namespace) + "/" + head.Metadata.Name, string(body)}
			if head.Kind == "Namespace" {
				namespaces = append(namespaces, d)
			} else {
				others = append(others, d)
			}
		}
	}
	return namespaces, others
}

func inParallel[T any](items []T, do func(T) error) {
	var group errgroup.Group
	group.SetLimit(inFlight)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	check(group.Wait())
}

// applyAll sends each object once for each query.
func (c client) applyAll(files map[string]string, queries ...string) {
	namespaces, others := parse(files)
	for _, stage := range [][]document{namespaces, others} {
		for _, query := range queries {
			inParallel(stage, func(d document) error { return c.apply(d.path, query, d.json) })
		}
	}
}

func (c client) parseAndList(files map[string]string) {
	parse(files)
	inParallel([]string{"/apis/apps/v1/deployments", "/api/v1/services", "/api/v1/configmaps", "/api/v1/serviceaccounts", "/api/v1/namespaces"}, func(path string) error {
		body, err := c.send(http.MethodGet, path, "", "")
		var list map[string]any
		return errors.Join(err, json.Unmarshal(body, &list))
	})
}
