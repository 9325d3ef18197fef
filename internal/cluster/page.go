package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/trueup-gitops/trueup/internal/object"
)

// page is one page of a list. It is read item by item, as it may be hundreds of megabytes.
type page struct {
	resource Resource
	visit    func(*unstructured.Unstructured, Item)
	meta     metav1.ListMeta
	// visited has the versions that an attempt got before it broke off.
	visited map[object.ID]string
}

func (p *page) fetch(ctx context.Context, request *rest.Request) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	body, err := request.Stream(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	if err := p.read(jsontext.NewDecoder(body, object.Lenient)); err != nil {
		return fmt.Errorf("cannot read the list of %s: %w", p.resource.Plural, err)
	}
	return nil
}

func (p *page) read(decoder *jsontext.Decoder) error {
	if opening, err := decoder.ReadToken(); err != nil || opening.Kind() != '{' {
		return cmp.Or(err, errNoList)
	}
	for {
		token, err := decoder.ReadToken()
		switch {
		case err != nil, token.Kind() == '}':
			return err
		case token.String() == "items":
			err = p.readItems(decoder)
		case token.String() == "metadata":
			err = jsonv2.UnmarshalDecode(decoder, &p.meta)
		default:
			err = decoder.SkipValue()
		}
		if err != nil {
			return err
		}
	}
}

var errNoList = errors.New("the answer is not a list")

func (p *page) readItems(decoder *jsontext.Decoder) error {
	if opening, err := decoder.ReadToken(); err != nil || opening.Kind() == 'n' {
		return err
	}
	for decoder.PeekKind() != ']' {
		data, err := decoder.ReadValue()
		if err != nil {
			return err
		}
		item := Item{resource: p.resource, data: data.Clone()}
		u, err := item.Decode()
		if err != nil {
			return err
		}
		id := object.IDOf(u)
		if version, known := p.visited[id]; !known || version != u.GetResourceVersion() {
			p.visited[id] = u.GetResourceVersion()
			p.visit(u, item)
		}
	}
	_, err := decoder.ReadToken()
	return err
}
