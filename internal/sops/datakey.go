package sops

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/getsops/sops/v3"
	"github.com/getsops/sops/v3/keyservice"
	"google.golang.org/grpc"
)

// dataKey opens the key that a file's values are encrypted with.
func (k Keys) dataKey(metadata sops.Metadata) ([]byte, error) {
	o := &opener{Keys: k}
	dataKey, err := metadata.GetDataKeyWithKeyServices([]keyservice.KeyServiceClient{o}, sops.DefaultDecryptionOrder)
	switch {
	case err == nil:
		return dataKey, nil
	case o.refusal != nil:
		return nil, fmt.Errorf("%w: %w", errUnopened, o.refusal)
	}
	return nil, errOtherKey
}

// opener replaces the library's own key service, which would call clouds and run programs that a file names.
type opener struct {
	Keys
	// refusal is the most telling reason why a service has opened no key. The library's error may quote content.
	refusal error
}

func (o *opener) Decrypt(_ context.Context, request *keyservice.DecryptRequest, _ ...grpc.CallOption) (*keyservice.DecryptResponse, error) {
	dataKey, err := o.withAge(request)
	if err != nil && o.Services != nil {
		dataKey, err = o.withServices(request)
		if err != nil && !errors.Is(o.refusal, ErrService) {
			o.refusal = err
		}
	}
	return &keyservice.DecryptResponse{Plaintext: dataKey}, err
}

func (o *opener) withAge(request *keyservice.DecryptRequest) ([]byte, error) {
	if request.GetKey().GetAgeKey() == nil {
		return nil, errors.ErrUnsupported
	}
	reader, err := age.Decrypt(armor.NewReader(bytes.NewReader(request.GetCiphertext())), o.identities...)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

func (o *opener) withServices(request *keyservice.DecryptRequest) ([]byte, error) {
	switch name := nameOf(request.GetKey()); {
	case o.assigned != nil && name == "":
		return nil, errors.New("a set with as or sops-recipients gets only the age keys that it names and trueup holds, and no PGP key")
	case o.assigned != nil && !slices.Contains(o.assigned, name):
		return nil, fmt.Errorf("the set's sops-recipients lack its key, %.200s", name)
	}
	return o.Services.decrypt(request)
}

func (*opener) Encrypt(context.Context, *keyservice.EncryptRequest, ...grpc.CallOption) (*keyservice.EncryptResponse, error) {
	return nil, errors.ErrUnsupported
}
