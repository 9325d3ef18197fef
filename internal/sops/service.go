package sops

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/getsops/sops/v3/keyservice"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

const (
	serviceTimeout = 20 * time.Second
	// A data key is remembered for keyLife, so a master key that is revoked counts after that at the latest.
	keyLife = time.Hour
	// silenceLife spares the other files of a revision the wait for a service that has not answered.
	silenceLife = 2 * time.Second
	maxAnswer   = 400
)

// ErrService means that a key service has failed, which may pass though no input changes.
var ErrService = errors.New("the key service has failed")

// Services are running copies of sops keyservice. They hold the identity that a cloud asks for, so trueup needs none.
// It is safe for concurrent use, and nil stands for none.
type Services struct {
	// targets are in gRPC's notation.
	targets []string
	vaults  []string

	mu sync.Mutex
	// opened has data keys by a digest of the request, and is emptied at forgetAt.
	opened   map[string][]byte
	forgetAt time.Time
	// silent has the targets that have not answered.
	silent map[string]silence
}

type silence struct {
	until time.Time
	err   error
}

// NewServices checks the addresses, and makes no network call. It returns nil if there are none.
func NewServices(addresses, vaults []string) (*Services, error) {
	s := &Services{silent: map[string]silence{}}
	for _, address := range addresses {
		switch parsed, err := url.Parse(address); {
		case err == nil && parsed.Scheme == "unix" && parsed.Host == "" && parsed.Path != "":
			s.targets = append(s.targets, "unix://"+parsed.Path)
		case err == nil && parsed.Scheme == "tcp" && parsed.Port() != "":
			s.targets = append(s.targets, "passthrough:///"+parsed.Host)
		default:
			return nil, fmt.Errorf("--sops-keyservice %s must be unix:///path/of/socket or tcp://host:port", redact.URLs(address))
		}
	}
	for _, vault := range vaults {
		if parsed, err := url.Parse(vault); err != nil || parsed.Host == "" || (parsed.Scheme != "https" && parsed.Scheme != "http") {
			return nil, fmt.Errorf("--sops-vault %s must be a URL, such as https://vault.example.com:8200", redact.URLs(vault))
		}
		s.vaults = append(s.vaults, strings.TrimRight(vault, "/"))
	}
	if len(s.targets) == 0 && len(vaults) > 0 {
		return nil, errors.New("--sops-vault needs --sops-keyservice")
	} else if len(s.targets) == 0 {
		return nil, nil
	}
	return s, nil
}

// admit keeps a file from having the service send its token to a server of the file's choice, or ask a vault for anything but to decrypt.
func (s *Services) admit(key *keyservice.Key) error {
	var address, within string
	if vault := key.GetVaultKey(); vault != nil {
		address, within = vault.GetVaultAddress(), vault.GetEnginePath()+"/"+vault.GetKeyName()
	} else if azure := key.GetAzureKeyvaultKey(); azure != nil {
		address, within = azure.GetVaultUrl(), azure.GetName()+"/"+azure.GetVersion()
	} else {
		return nil
	}
	switch {
	case !slices.Contains(s.vaults, strings.TrimRight(address, "/")):
		return fmt.Errorf("its key is in the vault %s; if that is yours, list it with --sops-vault", redact.Shorten(redact.URLs(address), maxAnswer))
	case strings.Contains(within, "..") || strings.ContainsAny(within, "?#%"):
		return errors.New("the path of its key in the vault is not plain; encrypt the file again")
	}
	return nil
}

// nameOf returns what a sets file calls a key. It is "" for PGP and age, as a service tries all that it has of
// those, whichever one the file names.
func nameOf(key *keyservice.Key) string {
	switch {
	case key.GetVaultKey() != nil:
		vault := key.GetVaultKey()
		return strings.TrimRight(vault.GetVaultAddress(), "/") + "/v1/" + vault.GetEnginePath() + "/keys/" + vault.GetKeyName()
	case key.GetAzureKeyvaultKey() != nil:
		azure := key.GetAzureKeyvaultKey()
		return strings.TrimRight(azure.GetVaultUrl(), "/") + "/keys/" + azure.GetName() + "/" + azure.GetVersion()
	case key.GetKmsKey() != nil: // The file also says which role and profile the service is to use.
		aws := key.GetKmsKey()
		return strings.TrimSuffix(strings.TrimSuffix(aws.GetArn()+"+"+aws.GetRole(), "+")+"|"+aws.GetAwsProfile(), "|")
	}
	return key.GetGcpKmsKey().GetResourceId() + key.GetHckmsKey().GetKeyId()
}

// decrypt asks each service in turn.
func (s *Services) decrypt(request *keyservice.DecryptRequest) (dataKey []byte, err error) {
	if err := s.admit(request.GetKey()); err != nil {
		return nil, err
	}
	digest := object.Digest([]any{request.GetKey(), request.GetCiphertext()})
	if dataKey = s.recall(digest); dataKey != nil {
		return dataKey, nil
	}
	for _, target := range s.targets {
		if dataKey, err = s.ask(target, request); err == nil {
			s.mu.Lock()
			s.opened[digest] = dataKey
			s.mu.Unlock()
			break
		}
	}
	return dataKey, err
}

func (s *Services) recall(digest string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().After(s.forgetAt) {
		s.opened = map[string][]byte{}
		s.forgetAt = time.Now().Add(keyLife)
	}
	return s.opened[digest]
}

func (s *Services) ask(target string, request *keyservice.DecryptRequest) ([]byte, error) {
	s.mu.Lock()
	last := s.silent[target]
	s.mu.Unlock()
	if time.Now().Before(last.until) {
		return nil, last.err
	}
	// SOPS's service has no TLS.
	connection, err := grpc.NewClient(target, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(context.Background(), serviceTimeout)
	defer cancel()
	response, err := keyservice.NewKeyServiceClient(connection).Decrypt(ctx, request)
	if err == nil {
		return response.GetPlaintext(), nil
	}
	answer := status.Convert(err)
	err = fmt.Errorf("%w: %s", ErrService, redact.Abridge(strings.Join(strings.Fields(redact.URLs(answer.Message())), " "), maxAnswer))
	if answer.Code() == codes.DeadlineExceeded {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.silent[target] = silence{until: time.Now().Add(silenceLife), err: err}
	}
	return nil, err
}
